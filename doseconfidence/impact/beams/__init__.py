"""A fast model of coplanar photon beams: attenuated, blurred beamlets through the CT. It is no dose engine."""
