//! Unpacks a module's package from where it is stored: a web server, a bucket, an OCI registry or the disk.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use netrc::Netrc;
use percent_encoding::percent_decode_str;
use url::Url;

use super::checksum::Checksum;
use super::source::{Package, Source};
use super::{BucketObject, BucketService, take_parameter};
use crate::archive::{Format, write_files};
use crate::http::{Document, Login, authority, not_found};
use crate::oci::Repository;
use crate::{InstallError, Installer, Result, at, parent_of, read_text};

struct Archive {
    format: Format,
    checksum: Option<Checksum>,
}

/// Unpacks an archive, or else returns the page, which should say where the package is.
pub(super) fn download(installer: &Installer, mut url: Url, into: &Path) -> Result<Option<Document>> {
    let login = netrc_login(installer, &url)?;
    let Some(archive) = Archive::at(installer, &mut url)? else {
        url.query_pairs_mut().append_pair("terraform-get", "1");
        return installer.http.document(&url, &login)?.ok_or_else(|| not_found(&url)).map(Some);
    };
    archive.unpack(into, |file| installer.http.download(&url, &login, file)).map(|()| None)
}

/// An archive, or else all objects below the key.
pub(super) fn from_bucket(installer: &Installer, service: BucketService, mut url: Url, into: &Path) -> Result<()> {
    let buckets = installer.buckets.as_ref().ok_or_else(|| InstallError::new("buckets cannot be read from here"))?;
    let archive = Archive::at(installer, &mut url)?;
    let object = BucketObject::at(service, &url)?;
    if let Some(archive) = archive {
        return archive
            .unpack(into, |file| fs::write(file, buckets.file(&object).map_err(InstallError)?).map_err(at(file)));
    }
    match buckets.folder(&object).map_err(InstallError)? {
        files if files.is_empty() => Err(InstallError::new(format!(
            "{} is not named as an archive is, and the bucket {} has nothing below it",
            object.key, object.bucket
        ))),
        files => write_files(files, into),
    }
}

pub(super) fn from_oci(installer: &Installer, url: &Url, into: &Path) -> Result<()> {
    let reference = match &url.query_pairs().collect::<Vec<_>>()[..] {
        [] => "latest".into(),
        [(name, value)] if name == "tag" && !value.contains(':') || name == "digest" && value.contains(':') => {
            value.to_string()
        }
        _ => return Err(InstallError::new("an oci source takes either a tag or a digest, and nothing else")),
    };
    let repository = Repository::open(installer, &format!("{}{}", authority(url), url.path()))?;
    let layer = repository.module(&reference)?;
    let archive = Archive { format: Format::Zip, checksum: Some(Checksum::parse(&layer.sha256)?) };
    archive.unpack(into, |file| installer.http.download(&layer.url, &repository.login, file))
}

pub(super) fn from_disk(installer: &Installer, path: &Path, query: &str, into: &Path) -> Result<()> {
    let mut url = Url::from_file_path(path).map_err(|()| at(path)("it is not an absolute path"))?;
    url.set_query(query.strip_prefix('?'));
    match Archive::at(installer, &mut url)? {
        Some(archive) if path.is_file() => {
            archive.unpack(into, |file| fs::copy(path, file).map(drop).map_err(at(path)))
        }
        _ if path.is_dir() => parent_of(into).and_then(|_| symlink(path, into)).map_err(at(into)),
        _ => Err(at(path)("there is no such folder or archive")),
    }
}

impl Archive {
    /// Takes the parameters that describe an archive out of the URL. None if that names no archive.
    fn at(installer: &Installer, url: &mut Url) -> Result<Option<Archive>> {
        let name = take_parameter(url, "archive").map_or_else(|| url.path().to_owned(), |format| format!(".{format}"));
        let checksum = take_parameter(url, "checksum");
        let Some(format) = Format::of(&name)? else {
            return checksum.map_or(Ok(None), |_| Err(InstallError::new("only an archive can have a checksum")));
        };
        let checksum = checksum.map(|text| match text.strip_prefix("file:") {
            Some(list) => {
                let name = percent_decode_str(url.path().rsplit('/').next().unwrap_or_default()).decode_utf8_lossy();
                Checksum::in_list(&String::from_utf8_lossy(&read_list(installer, list)?), &name)
            }
            None => Checksum::parse(&text),
        });
        Ok(Some(Archive { format, checksum: checksum.transpose()? }))
    }

    /// `save` writes the archive into a file.
    fn unpack(&self, into: &Path, save: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let file = parent_of(into).and_then(tempfile::NamedTempFile::new_in).map_err(at(into))?;
        save(file.path())?;
        self.checksum.iter().try_for_each(|checksum| checksum.check(file.path()))?;
        self.format.unpack(file.path(), into)
    }
}

fn read_list(installer: &Installer, source: &str) -> Result<Vec<u8>> {
    match (Source::parse(source).map(|source| source.package), &installer.buckets) {
        (Ok(Package::Http(url)), _) => {
            Ok(installer.http.document(&url, &netrc_login(installer, &url)?)?.ok_or_else(|| not_found(&url))?.body)
        }
        (Ok(Package::Bucket(service, url)), Some(buckets)) => {
            buckets.file(&BucketObject::at(service, &url)?).map_err(InstallError)
        }
        (Ok(Package::File(path, _)), _) => fs::read(&path).map_err(at(&path)),
        _ => Err(InstallError::new("its list of checksums must be at a URL or an absolute path")),
    }
}

/// The login that `.netrc` has for the host, unless the URL has its own.
fn netrc_login(installer: &Installer, url: &Url) -> Result<Login> {
    let path = &installer.config.netrc;
    let Some(text) = read_text(path)?.filter(|_| url.username().is_empty()) else { return Ok(Login::None) };
    // The parser takes most comments for mistakes, and its message quotes a word of the file before it gives the line.
    let lines = Vec::from_iter(text.lines().map(|line| if line.trim_start().starts_with('#') { "" } else { line }));
    let netrc = lines.join("\n").parse::<Netrc>().map_err(|error| {
        let place = error.to_string().rsplit('(').next().unwrap_or_default().replace(')', "");
        at(path)(format!("{place} is not written as it should be in a .netrc file"))
    })?;
    let found =
        [authority(url), url.host_str().unwrap_or_default(), "default"].into_iter().find_map(|it| netrc.hosts.get(it));
    Ok(found.map_or(Login::None, |machine| Login::basic(&machine.login, &machine.password)))
}
