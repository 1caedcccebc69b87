# Each store lands 4 KiB late, so the last ones leave the allocation.
s/(st\.global\..* \[%rd[0-9]+)\]/\1+4096]/
