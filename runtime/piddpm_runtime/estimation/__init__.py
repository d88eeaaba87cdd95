"""What is measured from the image itself: noise, gaps, defects, flicker, beads and the blur."""
