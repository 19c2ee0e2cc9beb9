"""What the machine and the interpreter offer."""
