//! Reads instances, instance types, launch templates, images and subnets from EC2.

use aws_sdk_autoscaling::types::LaunchTemplateSpecification;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::aws::ec2::{List, Query, for_each, numbered, pair};
use crate::aws::{AwsError, QueryClient};
use crate::model::{Lifecycle, Name, Time};
use crate::platform::prices::aws::{Ec2Type, TypeInfo};

const NAMES_PER_CALL: usize = 100;

pub struct Ec2(pub QueryClient);

#[derive(Clone, Debug)]
pub struct Machine {
    /// The launch time by the wall clock.
    pub launched: Option<Time>,
    pub lifecycle: Lifecycle,
    pub image: Option<String>,
    pub template_version: Option<String>,
    /// The private DNS name, the short host name and the private IP address.
    pub addresses: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Image {
    pub architecture: Name,
    /// This is `legacy-bios`, `uefi` or `uefi-preferred`. Without it, the architecture decides.
    pub boot_mode: Option<String>,
    pub ena_support: Option<bool>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subnet {
    pub subnet_id: String,
    pub availability_zone: Name,
}

#[derive(Clone, Debug)]
pub struct Template {
    pub id: String,
    pub version: String,
    /// This is set if an SSM parameter names the image, which can then change within one version.
    pub current_image: Option<String>,
    /// This is `None` if the image is named by a parameter that cannot be read.
    pub image: Option<String>,
    pub instance_type: Option<String>,
    /// The template itself asks for spot instances or a Capacity Block.
    pub sets_market: bool,
    pub sets_core_count: bool,
    /// The user data gives every node this limit, whatever its type.
    #[cfg_attr(not(feature = "kubernetes"), expect(dead_code))]
    pub max_pods: Option<u32>,
    /// The ECS cluster that the template's user data names.
    pub ecs_cluster: Option<String>,
}

impl Ec2 {
    pub async fn machines(&self, ids: &[String]) -> Result<Vec<(String, Machine)>, AwsError> {
        let mut machines = Vec::new();
        for batch in ids.chunks(NAMES_PER_CALL) {
            // A list of ids fails on an instance that EC2 does not show yet. A filter does not.
            let mut query = vec![pair("Filter.1.Name", "instance-id")];
            query.extend(numbered("Filter.1.Value", batch));
            let reservations = self.all::<Reservation>("DescribeInstances", query).await?;
            let instances = reservations.into_iter().flat_map(|one| one.instances_set.item);
            machines.extend(instances.map(Instance::into_machine));
        }
        Ok(machines)
    }

    pub async fn instance_types(
        &self,
        names: &[String],
    ) -> Result<Vec<(String, Ec2Type)>, AwsError> {
        let mut types = Vec::new();
        for batch in names.chunks(NAMES_PER_CALL) {
            let query = numbered("InstanceType", batch).collect();
            let described = self.all::<TypeInfo>("DescribeInstanceTypes", query).await?;
            let described = described.into_iter().map(Ec2Type::from);
            types.extend(described.map(|one| (one.name.to_string(), one)));
        }
        Ok(types)
    }

    /// Resolves `$Latest`, `$Default` and an image that a Systems Manager parameter names.
    pub async fn template(
        &self,
        named: &LaunchTemplateSpecification,
    ) -> Result<Option<Template>, AwsError> {
        let mut query = template_query(
            named.launch_template_id(),
            named.launch_template_name(),
            named.version(),
        );
        let Some(found) = template_version(&self.0, query.clone()).await? else { return Ok(None) };
        let data = found.launch_template_data;
        let mut current_image = None;
        if data.image_id.as_ref().is_some_and(|image| image.starts_with("resolve:ssm:")) {
            query.push(pair("ResolveAlias", "true"));
            current_image = match template_version(&self.0, query).await {
                Ok(resolved) => resolved.and_then(|it| it.launch_template_data.image_id),
                // The permission to read the parameter is optional.
                Err(error) if !error.is_transient() => None,
                Err(error) => return Err(error),
            };
        }
        let is_image = |image: &String| image.starts_with("ami-");
        let (current_image, script) =
            (current_image.filter(is_image), script_lines(&data.user_data.unwrap_or_default()));
        Ok(Some(Template {
            id: found.launch_template_id,
            version: found.version_number,
            image: data.image_id.filter(is_image).or(current_image.clone()),
            current_image,
            instance_type: data.instance_type,
            sets_market: data.instance_market_options.is_some_and(|it| it.market_type.is_some()),
            sets_core_count: data.cpu_options.is_some_and(|it| it.core_count.is_some()),
            max_pods: max_pods(&script),
            ecs_cluster: ecs_cluster(&script),
        }))
    }

    /// Returns `None` if the image has been deregistered.
    pub async fn image(&self, id: &str) -> Result<Option<Image>, AwsError> {
        Ok(self.all("DescribeImages", vec![pair("ImageId.1", id)]).await?.pop())
    }

    pub async fn subnets(&self, ids: &[&str]) -> Result<Vec<Subnet>, AwsError> {
        self.all("DescribeSubnets", numbered("SubnetId", ids).collect()).await
    }

    async fn all<Item: DeserializeOwned>(
        &self,
        action: &str,
        query: Query,
    ) -> Result<Vec<Item>, AwsError> {
        let mut items = Vec::new();
        for_each(&self.0, action, query, |item| items.push(item)).await?;
        Ok(items)
    }
}

/// Names a launch template by its id if it has one, and otherwise by its name.
pub fn template_query(id: Option<&str>, name: Option<&str>, version: Option<&str>) -> Query {
    let template = match id {
        Some(id) => pair("LaunchTemplateId", id),
        None => pair("LaunchTemplateName", name.unwrap_or_default()),
    };
    vec![template, pair("LaunchTemplateVersion.1", version.unwrap_or("$Default"))]
}

pub async fn template_version(
    client: &QueryClient,
    query: Query,
) -> Result<Option<TemplateVersion>, AwsError> {
    let mut found = None;
    let keep = |version: TemplateVersion| found = Some(version);
    for_each(client, "DescribeLaunchTemplateVersions", query, keep).await?;
    Ok(found)
}

/// Decodes base64 user data, and leaves out its comments.
fn script_lines(user_data: &str) -> Vec<String> {
    let script = BASE64_STANDARD.decode(user_data.trim()).unwrap_or_default();
    let script = String::from_utf8_lossy(&script);
    script.lines().filter(|line| !line.trim_start().starts_with('#')).map(str::to_owned).collect()
}

/// Finds a number after `max-pods` or `maxPods`, as Amazon Linux and Bottlerocket are given it.
fn max_pods(script: &[String]) -> Option<u32> {
    let after = |key| script.iter().flat_map(move |line| line.split(key).skip(1));
    after("max-pods").chain(after("maxPods")).find_map(|rest| {
        let value = rest.trim_start_matches(['"', '\'', '=', ':', ' ']);
        value.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    })
}

/// Reads `ECS_CLUSTER` from user data, provided that every mention gives the same literal.
fn ecs_cluster(script: &[String]) -> Option<String> {
    let mut values =
        script.iter().flat_map(|line| line.split("ECS_CLUSTER=").skip(1)).map(|rest| {
            let word = rest.split([' ', '\t', '>', ';']).next().unwrap_or_default();
            word.trim_matches(['"', '\''])
        });
    let first = values.next()?;
    let is_plain = first.chars().all(|c| c.is_ascii_alphanumeric() || "-_:/".contains(c));
    (is_plain && !first.is_empty() && values.all(|value| value == first)).then(|| first.to_owned())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservation {
    instances_set: List<Instance>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Instance {
    instance_id: String,
    launch_time: Option<String>,
    instance_lifecycle: Option<String>,
    image_id: Option<String>,
    private_dns_name: Option<String>,
    private_ip_address: Option<String>,
    tag_set: Option<List<Tag>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tag {
    key: String,
    value: String,
}

impl Instance {
    fn into_machine(self) -> (String, Machine) {
        let mut tags = self.tag_set.into_iter().flat_map(|tags| tags.item);
        let version = tags.find(|tag| tag.key == "aws:ec2launchtemplate:version");
        let is_spot = self.instance_lifecycle.as_deref() == Some("spot");
        let host = self.private_dns_name.as_deref().and_then(|name| name.split_once('.'));
        let host = host.map(|(host, _)| host.to_owned());
        let addresses =
            [self.private_dns_name, host, self.private_ip_address].into_iter().flatten();
        let machine = Machine {
            addresses: addresses.filter(|address| !address.is_empty()).collect(),
            launched: self.launch_time.and_then(|time| time.parse().ok()),
            lifecycle: if is_spot { Lifecycle::Spot } else { Lifecycle::OnDemand },
            image: self.image_id,
            template_version: version.map(|tag| tag.value),
        };
        (self.instance_id, machine)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TemplateVersion {
    launch_template_id: String,
    #[serde(default)]
    pub launch_template_name: String,
    pub version_number: String,
    pub launch_template_data: TemplateData,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TemplateData {
    pub image_id: Option<String>,
    pub instance_type: Option<String>,
    pub user_data: Option<String>,
    pub instance_market_options: Option<MarketOptions>,
    cpu_options: Option<CpuOptions>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MarketOptions {
    pub market_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CpuOptions {
    core_count: Option<u32>,
}
