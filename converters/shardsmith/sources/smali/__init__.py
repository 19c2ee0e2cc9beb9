"""Android apps as smali, reduced to their opcodes."""
