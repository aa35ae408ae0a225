# Floods take the link's protect path, and inference keeps the working path to itself.
kind: separate_path
