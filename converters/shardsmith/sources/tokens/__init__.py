"""Token files: one sequence of ids, words or hex opcodes a file."""
