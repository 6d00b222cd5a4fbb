"""In the processes of a user's command, which `magicc.launch.attaching` brings this code into."""
