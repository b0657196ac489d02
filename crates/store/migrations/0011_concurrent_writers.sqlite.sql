
INSERT INTO audit_created SELECT DISTINCT made.value, audit.id FROM audit, json_each(audit.created) AS made;
CREATE TRIGGER index_created AFTER INSERT ON audit WHEN NEW.created <> '[]' BEGIN
    INSERT INTO audit_created SELECT DISTINCT value, NEW.id FROM json_each(NEW.created);
END;
