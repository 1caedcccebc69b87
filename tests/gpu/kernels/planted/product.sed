# The first barrier of each kernel is dropped.
/\.entry/,/bar\.sync/ s/bar\.sync.*//
