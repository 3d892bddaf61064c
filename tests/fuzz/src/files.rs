//! Fuzzes the parsers that read files, and that need other files beside them.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use headroomd::model::Catalog;
use headroomd::policy::Policy;
use headroomd::simulator::{Outages, Samples};
use headroomd::{import, platform};

use crate::{NOW, POLICY, ZONE};

const WITH_HOLIDAYS: &str = "name = 'shop'\nmode = 'drive'\ntimezone = 'America/New_York'
platform.kind = 'simulated'\nshutdown_hours.calendar = 'holidays.ics'
pools.web = { instance_type = 'm5.large', max_nodes = 2 }";
const OFFERINGS: &str = "instance_type,zone,cpu,memory_mib,on_demand_price,spot_price
m5.large,a,2,7680,0.096,0.03";
const VARIABLES: &str = r#"variable "pools" {
  type = map(object({ max = optional(number, 4), zones = optional(set(string)), spot = optional(bool) }))
}
variable "any" { default = null }
output "it" { value = [var.pools, var.any] }"#;
const GROUP: &str = r#"resource "aws_eks_cluster" "c" { name = "shop" }
resource "aws_launch_template" "t" { user_data = file("user-data") }
resource "aws_autoscaling_group" "g" {
  name = "g"
  max_size = 2
  launch_template { id = aws_launch_template.t.id }
}"#;

/// Writes a file into the process's temporary folder.
pub fn save(name: &str, bytes: &[u8]) -> PathBuf {
    let path = std::env::temp_dir().join(name);
    fs::write(&path, bytes).unwrap();
    path
}

/// A line `---` parts the shared file from the cluster's own.
pub fn read_fleet(text: &str) {
    let (shared, own) = text.split_once("\n---\n").unwrap_or(("", text));
    save("shared.toml", shared.as_bytes());
    let path = save("shop.toml", own.as_bytes());
    _ = Policy::load(&path, platform::kinds()).map(|policy| policy.effective(NOW, &[]));
}

pub fn read_holidays(bytes: &[u8]) {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| save("shop.toml", WITH_HOLIDAYS.as_bytes()));
    save("holidays.ics", bytes);
    _ = Policy::load(&PATH, platform::kinds()).map(|policy| policy.effective(NOW, &[]));
}

pub fn read_samples(bytes: &[u8]) {
    let Ok(file) = save("samples", bytes).to_string_lossy().parse();
    _ = Samples::load(&[file], POLICY.base(), NOW).map(|it| (it.first(), it.last()));
}

pub fn read_outages(bytes: &[u8]) {
    static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
        platform::prices::read_offerings(&save("offerings.csv", OFFERINGS.as_bytes())).unwrap()
    });
    _ = Outages::load(&save("outages.csv", bytes), Some(&CATALOG), NOW, &ZONE);
}

pub fn read_variables(bytes: &[u8]) {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| save("main.tf", VARIABLES.as_bytes()));
    save("terraform.tfvars", bytes);
    _ = import::outputs(PATH.parent().unwrap(), &Default::default());
}

pub fn read_user_data(text: &str) {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| save("main.tf", GROUP.as_bytes()));
    save("user-data", text.as_bytes());
    _ = import::import(&PATH, &Default::default());
}
