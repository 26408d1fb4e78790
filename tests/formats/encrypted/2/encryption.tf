terraform {
  encryption {
    key_provider "pbkdf2" "k" {
      passphrase = "the passphrase of the fixtures"
      iterations = 200000
    }
    method "aes_gcm" "k" { keys = key_provider.pbkdf2.k }
    state { method = method.aes_gcm.k }
  }
}
