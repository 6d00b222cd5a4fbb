"""What every command's report has in common, and its formats: terminal, JSON, JUnit, SARIF and HTML."""
