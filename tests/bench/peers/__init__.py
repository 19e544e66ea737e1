"""What our server is measured beside. Each peer is a script, and uses nothing of mekik_django."""
