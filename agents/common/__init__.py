"""What two or more agents share."""
