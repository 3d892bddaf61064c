from_tfvars   = "tfvars"
from_auto     = "tfvars"
from_var_file = "tfvars"
never_null    = null

pools = {
  web   = { max = "5", spot = "true", labels = { tier = 1 }, taints = [{ key = "web" }], ignored = 1 }
  batch = { max = 2, min = null, zones = ["c", "c"], disk = { kind = "ssd" } }
}
string_maps = [{ name = "a", max_count = 3, spot = true }]
anything    = { a = 1, b = "x" }
pair        = [1, "2"]
