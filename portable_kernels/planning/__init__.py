"""Plans: plain data that says which kernels to launch. Nothing here touches a driver."""
