"""Reading labelled images, and packing them into shards."""
