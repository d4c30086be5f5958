//! The rest of upstream's TCP protocol and settings.
