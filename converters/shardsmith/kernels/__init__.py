"""What all compiled code builds on: compiling and caching, CPU instructions, hashes and array helpers."""
