"""From eigenvectors to labels: candidate partitions, the rule that chooses, and moves that lower the cut."""
