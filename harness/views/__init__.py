"""What people read. Text from users, agents and compilers stays text in each view."""
