# A load of 16 bytes starts 4 bytes late.
s/(ld\.global\.v4\..32 .*\[%rd[0-9]+)\]/\1+4]/
