//! Decides what to do. It has no clock, no I/O and no platform names.
