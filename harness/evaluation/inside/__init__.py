"""The code that runs inside the checker's and the candidates' processes. Only it imports torch."""
