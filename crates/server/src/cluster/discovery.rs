//! Where the nodes are: as the Kubernetes API says, or as the operator listed them.

use std::collections::{HashMap, HashSet};
use std::error::Error;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use serde_json::Value;

use crate::StartError;

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const TIMEOUT: Duration = Duration::from_secs(10);

type Failure = Box<dyn Error + Send + Sync>;

#[derive(Clone, Debug)]
pub struct NodeAddress(String, SocketAddr);

impl FromStr for NodeAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = text.trim().split_once('=').and_then(|(name, address)| Some((name, address.parse().ok()?)));
        let (name, address) = parsed.filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=IP:PORT")?;
        Ok(Self(name.to_owned(), address))
    }
}

pub enum Discovery {
    Listed(Vec<NodeAddress>),
    Kubernetes(Kubernetes),
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Found {
    pub addresses: HashMap<String, SocketAddr>,
    pub cordoned: HashSet<String>,
}

impl Discovery {
    /// From inside a pod, with its service account.
    pub fn kubernetes(service: &str) -> Result<Self, StartError> {
        let opened = Kubernetes::open(service).map(Self::Kubernetes);
        opened.map_err(|cause| {
            StartError::setting("--node-service", format!("it works only in a pod with a service account: {cause}"))
        })
    }

    pub(super) async fn look(&self) -> Result<Found, Failure> {
        match self {
            Self::Listed(nodes) => {
                let addresses = nodes.iter().map(|NodeAddress(name, address)| (name.clone(), *address)).collect();
                Ok(Found { addresses, ..Found::default() })
            }
            Self::Kubernetes(api) => api.look().await,
        }
    }
}

/// Two lists are all that is needed of the API, and they are small, so they are polled.
pub struct Kubernetes {
    client: reqwest::Client,
    origin: String,
    namespace: String,
    service: String,
}

impl Kubernetes {
    fn open(service: &str) -> Result<Self, Failure> {
        let variable = |name| std::env::var(name).map_err(|_| format!("{name} is not set"));
        let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let roots = reqwest::Certificate::from_pem_bundle(account_file("ca.crt")?.as_bytes())?;
        sandlot_api::client::install_tls_provider();
        let client = reqwest::Client::builder().tls_certs_only(roots).no_proxy().timeout(TIMEOUT).build()?;
        let (origin, namespace) = (format!("https://{host}:{port}"), account_file("namespace")?);
        Ok(Self { client, origin, namespace, service: service.to_owned() })
    }

    async fn look(&self) -> Result<Found, Failure> {
        let slices = format!("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices", self.namespace);
        let of_service = format!("kubernetes.io/service-name={}", self.service);
        let (slices, cordoned) = tokio::try_join!(
            self.list(&slices, ("labelSelector", &of_service)),
            self.list("/api/v1/nodes", ("fieldSelector", "spec.unschedulable=true")),
        )?;
        Ok(read(&slices, &cordoned))
    }

    async fn list(&self, path: &str, selector: (&str, &str)) -> Result<Value, Failure> {
        // Version 0 is served from the API server's cache. The token is read each time, as it is rotated.
        let request = self.client.get(format!("{}{path}", self.origin)).query(&[selector, ("resourceVersion", "0")]);
        Ok(request.bearer_auth(account_file("token")?).send().await?.error_for_status()?.json().await?)
    }
}

fn account_file(name: &str) -> Result<String, Failure> {
    let path = Path::new(ACCOUNT).join(name);
    Ok(std::fs::read_to_string(&path).map_err(|cause| format!("{}: {cause}", path.display()))?.trim().to_owned())
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Readiness is left to the database, which a node tells sooner and without its kubelet.
fn read(slices: &Value, cordoned: &Value) -> Found {
    let mut endpoints = Vec::new();
    for slice in each(&slices["items"]) {
        endpoints.extend(each(&slice["endpoints"]).filter_map(|endpoint| {
            let port = slice["ports"][0]["port"].as_u64()?.try_into().ok()?;
            let address: IpAddr = endpoint["addresses"][0].as_str()?.parse().ok()?;
            let is_current = endpoint["conditions"]["terminating"] != true;
            Some((is_current, endpoint["nodeName"].as_str()?.to_owned(), SocketAddr::new(address, port)))
        }));
    }
    // A pod's successor replaces it in the map.
    endpoints.sort();
    Found {
        addresses: endpoints.into_iter().map(|(_, node, address)| (node, address)).collect(),
        cordoned: each(&cordoned["items"]).filter_map(|node| Some(node["metadata"]["name"].as_str()?.into())).collect(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_nodes_new_pod_wins_over_the_one_that_is_ending() {
        let endpoint = |node, address, terminating| json!({"nodeName": node, "addresses": [address], "conditions": {"terminating": terminating}});
        let slices = json!({"items": [
            {"ports": [{"port": 7879}], "endpoints": [endpoint("a", "192.0.2.1", false), endpoint("a", "192.0.2.2", true)]},
            {"ports": [{"port": 7879}], "endpoints": [endpoint("b", "2001:db8::1", true), {"addresses": ["192.0.2.9"]}]},
            {"ports": null, "endpoints": null},
        ]});
        let addresses = [("a", "192.0.2.1:7879"), ("b", "[2001:db8::1]:7879")];
        let expected = Found {
            addresses: addresses.map(|(node, address)| (node.to_owned(), address.parse().unwrap())).into(),
            cordoned: ["b".to_owned()].into(),
        };
        assert_eq!(read(&slices, &json!({"items": [{"metadata": {"name": "b"}}]})), expected);
    }
}
