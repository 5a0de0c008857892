"""Ways to hand back a whole model that works. Each sub-folder is one form of `repair`."""
