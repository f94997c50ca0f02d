"""What is measured: built-in kernels and users' commands."""
