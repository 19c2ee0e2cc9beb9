"""`python -m shardsmith` is the `shardsmith` command."""

from shardsmith.cli.main import main

if __name__ == "__main__":
    main()
