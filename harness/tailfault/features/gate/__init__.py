"""`tailfault gate`: whether a run is worse than the accepted runs before it."""
