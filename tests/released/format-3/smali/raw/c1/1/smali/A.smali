.class LA;
.method f()V
nop
.end method
