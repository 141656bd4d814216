"""Assignment, sums and seeding for k-means."""
