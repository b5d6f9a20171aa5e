"""What every runtime builds with: the cache, Debian's packages, root file systems and archives."""
