"""PINS (Eastwood et al., 2023): multiple instance learning that subtypes TMA cores from core-level labels."""
