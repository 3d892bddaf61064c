//! Each rule's whole story on Kubernetes. A plain run tells each on one cloud, and `tests/long` on all.

mod drive;
mod steer;

use crate::rig::kubernetes::eks::MotoEks;

macro_rules! stories {
    ($($mode:ident::$story:ident: $usual:ident $(, $other:ident)*;)*) => {$(
        mod $story {
            #[test]
            fn $usual() {
                super::$mode::$story::<super::cloud!($usual)>();
            }
            $(
                #[test]
                #[ignore = "tests/long runs it"]
                fn $other() {
                    super::$mode::$story::<super::cloud!($other)>();
                }
            )*
        }
    )*};
}

macro_rules! cloud {
    (eks) => {
        super::MotoEks
    };
}
use cloud;

stories! {
    drive::a_pool_grows_from_zero_and_returns_to_it: eks;
    drive::a_gpu_pool_grows_once_and_for_gpu_pods_only: eks;
    drive::pods_fall_back_from_spot_and_return: eks;
    drive::a_budget_blocks_consolidation_and_then_allows_it: eks;
    drive::a_burst_is_served_during_an_upgrade: eks;
    drive::a_window_empties_the_pool_and_ends_with_capacity_ready: eks;
    drive::a_roll_replaces_every_node_within_the_budget: eks;
    steer::headroom_becomes_the_native_minimum: eks;
    steer::a_window_holds_against_the_native_autoscaler: eks;
    steer::drift_is_undone_and_a_raise_by_hand_stands: eks;
    steer::release_restores_the_bounds_and_removes_no_node: eks;
    steer::release_inside_a_window_wakes_the_pool: eks;
}
