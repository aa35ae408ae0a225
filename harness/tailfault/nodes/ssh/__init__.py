"""A node that is reached over SSH. paramiko loads only when one is used."""
