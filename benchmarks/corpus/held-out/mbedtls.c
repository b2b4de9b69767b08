/* Mbed TLS: deriving a key with HKDF and SHA-512, sealing records with Camellia-GCM, and HMAC-SHA-1. */
#include "bench.h"
#include "mbedtls/gcm.h"
#include "mbedtls/hkdf.h"
#include "mbedtls/md.h"

enum { SIZE = 900 };
static unsigned char secret[32], key[32], nonce[12], tag[20], plain[SIZE], sealed[SIZE], opened[SIZE];

int main(void) {
  static mbedtls_gcm_context gcm;
  fill_bytes(secret, sizeof secret);
  fill_bytes(nonce, sizeof nonce);
  fill_text((char *)plain, SIZE);
  CHECK(!mbedtls_hkdf(mbedtls_md_info_from_type(MBEDTLS_MD_SHA512), nonce, sizeof nonce, secret, sizeof secret,
                      plain, 20 + pick(20), key, sizeof key));
  mbedtls_gcm_init(&gcm);
  for (unsigned bits = 128; bits <= 256; bits += 128) {
    size_t size = SIZE - pick(100);
    CHECK(!mbedtls_gcm_setkey(&gcm, MBEDTLS_CIPHER_ID_CAMELLIA, key, bits));
    CHECK(!mbedtls_gcm_crypt_and_tag(&gcm, MBEDTLS_GCM_ENCRYPT, size, nonce, sizeof nonce, secret, 13, plain,
                                     sealed, 16, tag));
    CHECK(!mbedtls_gcm_auth_decrypt(&gcm, size, nonce, sizeof nonce, secret, 13, tag, 16, sealed, opened));
    for (size_t i = 0; i < size; i += 7) CHECK(opened[i] == plain[i]);
    mix_bytes(tag, 16);
    CHECK(!mbedtls_md_hmac(mbedtls_md_info_from_type(MBEDTLS_MD_SHA1), key, sizeof key, sealed, size, tag));
    mix_bytes(tag, sizeof tag);
  }
  mbedtls_gcm_free(&gcm);
  return report("mbedtls");
}
