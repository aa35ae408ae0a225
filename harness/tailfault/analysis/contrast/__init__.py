"""One condition against another: the evidence, and the verdict on each fault, mitigation and build."""
