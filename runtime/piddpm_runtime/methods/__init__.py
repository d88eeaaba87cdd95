"""One tile in, its layers out. A method sees the microscope only through a `Physics`."""
