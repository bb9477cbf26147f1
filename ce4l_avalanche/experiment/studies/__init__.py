"""Many runs: grids, searches, and the comparison of routers."""
