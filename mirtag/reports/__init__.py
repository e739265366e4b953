"""Output for people: run directories, HTML reports, plots and leaderboards."""
