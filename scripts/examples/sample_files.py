"""Writes the made-up raw files of a guide into the current folder: python sample_files.py GUIDE"""

import sys
from pathlib import Path

import made_up


def click_logs(folder):
    made_up.clicks(folder / "clicks.csv")


GUIDES = {"click-logs": click_logs}

if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in GUIDES:
        sys.exit(f"{__doc__}\nThe guides are {', '.join(GUIDES)}.")
    GUIDES[sys.argv[1]](Path())
