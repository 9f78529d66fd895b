"""roi_align, on one feature map or on a pyramid of them."""
