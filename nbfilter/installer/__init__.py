"""What `deploy/install.sh` does. It runs before any library is installed, so it uses the standard one only."""
