use serde_json::json;

use super::*;

fn cipher(word: &str) -> Cipher {
    let arguments = json!({"passphrase": word.repeat(16), "iterations": 200_000, "hash_function": "sha256"});
    let keys = KeyProvider::new("pbkdf2", "k", arguments.as_object().unwrap().clone(), None).unwrap();
    Cipher::new(Scheme { methods: vec![Method::AesGcm { keys: keys.into(), aad: Vec::new() }] })
}

#[test]
fn a_damaged_file_is_refused_with_the_cause() {
    let cipher = cipher("a");
    let file = String::from_utf8(cipher.encrypt(b"content".to_vec()).unwrap()).unwrap();
    let read = |file: String| cipher.decrypt(file.into()).map(|it| it.content).map_err(|error| error.to_string());
    assert_eq!(read(format!("\u{feff}{file}\r\n")).unwrap(), "content");
    let mut document: serde_json::Value = serde_json::from_str(&file).unwrap();
    let endless = json!({"salt": "AA==", "iterations": u32::MAX, "hash_function": "sha256", "key_length": 32});
    document["meta"]["key_provider.pbkdf2.k"] = crate::remote::base64(endless.to_string().as_bytes()).into();
    for (damaged, words) in [
        (file[..file.len() - 5].to_owned(), "cut short"),
        (file.replace("data\":\"", "data\":\"AAAA"), "has been changed"),
        (file.replace("data\":\"", "data\":\"!"), "encrypted_data is damaged"),
        (file.replace("\"v0\"", "\"v1\""), "later version"),
        (file.replace("pbkdf2.k", "pbkdf2.other"), "encrypted with key_provider.pbkdf2.other"),
        (document.to_string(), "iterations must be"),
        ("{}".into(), "not encrypted"),
    ] {
        let refusal = read(damaged).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn what_a_cluster_stores_has_no_passphrase_and_writes_nothing() {
    let stored = cipher("word").scheme().clone().without_secrets();
    assert!(!serde_json::to_string(&stored).unwrap().contains("wordword"));
    assert!(Cipher::new(stored).encrypt(Vec::new()).is_err());
}

#[test]
fn a_data_source_is_found_by_the_name_of_its_instance() {
    let named = |name: &str| (name.to_owned(), cipher(name).scheme().clone());
    let names = ["m.a", "m.a[1]", "my_module[0].module.n.a"];
    let schemes = RemoteStateSchemes { named: names.map(named).into(), ..Default::default() };
    let of = |address: &str| schemes.of(&address.replace("DATA", "data.terraform_remote_state"));
    for (address, name) in [
        ("module.m.DATA.a", names[0]),
        ("module.m.DATA.a[1]", names[1]),
        ("module.my_module[0].module.n.DATA.a", names[2]),
    ] {
        assert!(*of(address) == schemes.named[name], "{address}");
    }
    assert!(of("DATA.a").is_empty() && of("module.m.DATA.a[0]").is_empty());
}

#[test]
fn a_chain_cannot_store_two_keys_under_one_name() {
    let provider = |arguments: serde_json::Value, chain| {
        KeyProvider::new("pbkdf2", "k", arguments.as_object().unwrap().clone(), chain)
    };
    let inner = provider(json!({"passphrase": "a".repeat(16), "encrypted_metadata_alias": "same"}), None).unwrap();
    assert!(provider(json!({"encrypted_metadata_alias": "same"}), Some(inner.clone())).is_err());
    assert!(provider(json!({}), Some(inner)).is_ok());
}
