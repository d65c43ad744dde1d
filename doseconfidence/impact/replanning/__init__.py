"""What a re-plan would change: the patient's own plan is fitted with beams, and optimised again for the edit."""
