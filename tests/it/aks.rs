//! What is particular to AKS. `stories` tells what it shares with the other clouds.

mod access;
mod operations;
mod pools;
