//! Kubernetes as the scheduler, against a real control plane. The fleet is the fake of Auto Scaling.

mod access;
mod daemon;
mod differential;
mod examples;
mod machines;
mod pods;
mod stage;
