"""What the instrument is: the microscope, its PSF, its camera, and what the user or the file stated of them."""
