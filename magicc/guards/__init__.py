"""From the frames that workers saw to conditions over the declared sizes, and from those to findings."""
