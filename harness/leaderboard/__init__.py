"""GPU MODE's leaderboard, over the HTTP interface that the popcorn CLI uses."""
