"""Reading images with boxes or masks, in the formats that labelling tools export."""
