//! Plain resources, and the community modules that are made of them.

mod aws;
mod node_pools;
