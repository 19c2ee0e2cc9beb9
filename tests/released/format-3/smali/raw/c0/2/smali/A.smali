.class LA;
.method f()V
nop
nop
.end method
