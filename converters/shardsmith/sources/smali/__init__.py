"""Android apps as APK, dex or smali files, reduced to their opcodes."""
